"""A generative adversarial network with the non-saturating loss (Goodfellow et al., 2014)."""

import distnet as dn
from distnet import functions as F


class Adversarial(dn.Task):
    """The config's two optimizers take turns, each with the loss of its name."""

    def discriminator_loss(self, model, batch) -> dn.Loss:
        real, _ = batch
        real_scores = model.discriminator(real)
        fake_scores = model.discriminator(self.sample(model, len(real)))
        metrics = {"real": F.sigmoid(real_scores), "fake": F.sigmoid(fake_scores)}
        return dn.Loss(F.softplus(-real_scores) + F.softplus(fake_scores), metrics=metrics)

    def generator_loss(self, model, batch) -> dn.Loss:
        real, _ = batch
        return dn.Loss(F.softplus(-model.discriminator(self.sample(model, len(real)))))

    def predict(self, model, batch) -> dict[str, dn.Tensor]:
        """How real each image looks to the discriminator."""
        return {"real": F.sigmoid(model.discriminator(batch[0]))[:, 0]}

    def sample(self, model, count: int) -> dn.Tensor:
        return model.generator(F.normal((count, model.latent)))
