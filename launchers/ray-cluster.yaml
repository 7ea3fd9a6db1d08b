# A Ray cluster on AWS whose GPU nodes are spot instances, added when a job asks for them.
# Set the image, built from launchers/Dockerfile. Set ImageId to a machine image of your region with
# Docker and a current NVIDIA driver, since Ray's default is Ubuntu 18.04. This prints one:
#
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value --name \
#     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
#
# Then:
#
#   ray up launchers/ray-cluster.yaml
#   ray dashboard launchers/ray-cluster.yaml      # serves http://127.0.0.1:8265
cluster_name: distnet
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/distnet:latest
  container_name: distnet
  run_options: [--ulimit, memlock=-1]

head_node_type: head
available_node_types:
  # The job's launcher runs here, so this node is no spot instance, and takes no workers.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m5.xlarge
      ImageId: &machine ami-set-this
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *machine
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

# The image has all that is needed.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
