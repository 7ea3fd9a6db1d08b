# An elastic run on Kubernetes, for the KubeRay operator. Set the image, built from
# launchers/Dockerfile, the bucket, and a secret with its AWS_* variables, and then:
#
#   kubectl apply -f launchers/kuberay-job.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distnet-cifar10
spec:
  # All pods go when the job ends, so out is a URL.
  entrypoint: >-
    distnet train cifar10.yaml device=cuda out=s3://my-bucket/cifar10
    --launcher ray --workers 2:8 --cpus-per-worker 4
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image registry.example.com/distnet:latest
              envFrom: &credentials
                - secretRef: {name: distnet-storage}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *credentials
                # Ranks use NVLink only within a pod. Give a pod all the GPUs of its machine.
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
