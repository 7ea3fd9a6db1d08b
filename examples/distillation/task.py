"""Knowledge distillation (Hinton et al., 2015): a student learns a teacher's probabilities."""

import distnet as dn
from distnet import functions as F


class Distillation(dn.Task):
    """``label_share`` of the loss is on the labels, and the rest on the teacher's outputs."""

    best_by = "val_accuracy"

    def __init__(self, *, temperature: float = 4.0, label_share: float = 0.1) -> None:
        self.temperature = temperature
        self.label_share = label_share

    def loss(self, model, batch) -> dn.Loss:
        images, labels = batch
        student, teacher = model.student(images), model.teacher(images)
        learned, taught = (
            F.log_softmax(logits.astype("float32") / self.temperature)
            for logits in (student, teacher)
        )
        divergence = (F.exp(taught) * (taught - learned)).sum(axis=1) * self.temperature**2
        on_labels = F.cross_entropy(student, labels)
        metrics = {
            "accuracy": student.argmax(axis=1) == labels,
            "teacher_accuracy": teacher.argmax(axis=1) == labels,
        }
        values = self.label_share * on_labels + (1 - self.label_share) * divergence
        return dn.Loss(values, metrics=metrics)

    def predict(self, model, batch) -> dict[str, dn.Tensor]:
        return {"class": model.student(batch[0]).argmax(axis=1)}
