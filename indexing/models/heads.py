"""The two networks that every back end runs: from ids and a mask to token vectors, or to term weights."""

import torch

from lateshard.indexing.models.config import TermPooling

TERMS_PER_SLICE = 2048


class TokenVectors(torch.nn.Module):
    """Ids and attention mask [batch, tokens] give unit vectors [batch, tokens, dim]."""

    def __init__(self, layers: list[torch.nn.Module], dim: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(layers)
        self.dim = dim

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        features = {"input_ids": ids, "attention_mask": mask}
        for layer in self.layers:
            features = layer(features)
        return torch.nn.functional.normalize(features["token_embeddings"][..., : self.dim].float(), dim=-1)


class TermWeights(torch.nn.Module):
    """Ids and attention mask [batch, tokens] give SPLADE's weights [batch, vocabulary].

    A weight is log(1 + relu(logit)), pooled over the tokens. The logits are made for a slice of the
    vocabulary at a time: 256 texts of 512 tokens would otherwise need 16 GB for them.
    """

    def __init__(self, masked_model: torch.nn.Module, pooling: TermPooling) -> None:
        """Takes the last layer out of `masked_model`, whose "logits" are then that layer's input."""
        super().__init__()
        self.body = masked_model
        self.decoder = masked_model.get_output_embeddings()
        self.pooling = pooling
        trial = torch.arange(8)[None]
        expected = masked_model(input_ids=trial).logits
        path = next(path for path, module in masked_model.named_modules() if module is self.decoder)
        masked_model.set_submodule(path, torch.nn.Identity())
        if not torch.allclose(self.decoder(masked_model(input_ids=trial).logits), expected, atol=1e-4):
            raise ValueError("its masked-language head does not end in a plain linear layer")

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden = self.body(input_ids=ids, attention_mask=mask).logits
        present = mask.unsqueeze(-1).bool()
        matrices = self.decoder.weight.split(TERMS_PER_SLICE)
        bias = self.decoder.bias
        if bias is None:
            bias = torch.zeros_like(self.decoder.weight[:, 0])
        if self.pooling.strategy == "max":
            # Padding repeats the first token, which leaves every maximum as it is. The activation only
            # ever rises, so it and the bias can wait until after the pooling.
            hidden = torch.where(present, hidden, hidden[:, :1])
            peaks = [torch.nn.functional.linear(hidden, matrix).amax(dim=1) for matrix in matrices]
            return self._activate(torch.cat(peaks, dim=1).float() + bias)
        sums = [
            (self._activate(torch.nn.functional.linear(hidden, matrix, offset).float()) * present).sum(dim=1)
            for matrix, offset in zip(matrices, bias.split(TERMS_PER_SLICE), strict=True)
        ]
        return torch.cat(sums, dim=1)

    def _activate(self, logits: torch.Tensor) -> torch.Tensor:
        weights = logits.relu().log1p()
        return weights.log1p() if self.pooling.activation == "log1p_relu" else weights
