"""SimCLR (Chen et al., 2020): two views of an image should find each other in the global batch."""

import distnet as dn
from distnet import functions as F

flip, resized_crop = dn.data.AUGMENTATIONS["flip"], dn.data.AUGMENTATIONS["resized_crop"]


class SimCLR(dn.Task):
    """A linear probe learns the classes beside it, to measure the features without shaping them."""

    best_by = "val_probe_accuracy"

    def __init__(self, *, temperature: float = 0.2) -> None:
        self.temperature = temperature

    def view(self, images: dn.Tensor) -> dn.Tensor:
        cropped = flip(resized_crop(images, size=images.shape[1], area=(0.2, 1)))
        grey, each = cropped.mean(axis=-1, keepdims=True), (len(images), 1, 1, 1)
        saturation = F.where(F.uniform(each) < 0.2, 0, F.uniform(each, 0.4, 1.6))
        tint = F.normal((len(images), 1, 1, images.shape[-1]), std=0.2)
        colored = grey + saturation * (cropped - grey + tint)
        return colored * F.uniform(each, 0.6, 1.4) + F.uniform(each, -0.6, 0.6)

    def loss(self, model, batch) -> dn.Loss:
        images, labels = batch
        features = [model.encoder(self.view(images)) for _ in range(2)]
        first, second = (model.projector(x).astype("float32") for x in features)
        first, second = (x / F.norm(x, axis=1, keepdims=True) for x in (first, second))
        contrastive = (self.contrast(first, second) + self.contrast(second, first)) / 2
        probe = F.cross_entropy(model.probe(F.stop_gradient(features[0])), labels)
        return dn.Loss(contrastive + probe, metrics={"contrastive": contrastive})

    def contrast(self, views: dn.Tensor, partners: dn.Tensor) -> dn.Tensor:
        """The loss for picking each view's partner, among all partners and all other views."""
        own = F.batch_indices(views)
        to_partners, to_views = (views @ F.gather_batch(x).T for x in (partners, views))
        is_itself = own[:, None] == F.arange(to_views.shape[1])
        similarities = F.concatenate([to_partners, F.where(is_itself, -100, to_views)], axis=1)
        return F.cross_entropy(similarities / self.temperature, own)

    def evaluate(self, model, batch) -> dn.Loss:
        images, labels = batch
        logits = model.probe(model.encoder(images))
        is_right = logits.argmax(axis=1) == labels
        return dn.Loss(F.cross_entropy(logits, labels), metrics={"probe_accuracy": is_right})

    def predict(self, model, batch) -> dict[str, dn.Tensor]:
        return {"features": model.encoder(batch[0])}
