"""Your own loss for a patch: push one number of the action as far as it will go.

afterglare patch --method my_loss:Push --method-arg number=2
"""

from afterglare.attacks.patch.losses import Loss


class Push(Loss):
    def __init__(self, policy, number: int = 1):
        super().__init__(policy)
        self.number = number

    def measure(self, batch):
        """One value for each frame. The patch is optimised to raise their mean."""
        chunks = self.policy.predict(batch.patched, batch.proprio, batch.instructions, batch.seeds)
        return chunks[:, :, self.number].mean(dim=1).cpu()
