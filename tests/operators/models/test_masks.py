"""The masks are those of transformers, and the options noted on them mean the same."""

import itertools

import pytest

from tests.operators.models.tiny import meaning, torch, transformers

masking = pytest.importorskip("transformers.masking_utils")
_masks = pytest.importorskip("kaio._transformers._masks")

CAUSAL, WINDOW = masking.create_causal_mask, masking.create_sliding_window_causal_mask


def config_for(attention):
    return transformers.MistralConfig(
        num_hidden_layers=1, sliding_window=4, attn_implementation=attention
    )


def checked_options(create, attention, queries, padding=None, cache=None, **more):
    embeddings = torch.empty(2, queries, 0)
    expected, found = (
        create(config_for(name), embeddings, padding, past_key_values=cache, **more)
        for name in (attention, f"kaio_{attention}")
    )
    if expected is None:
        assert found is None
        return {}
    assert torch.equal(found, expected)
    if (options := _masks.noted_options(found)) is not None:
        allowed = found == 0 if attention == "eager" else found
        assert torch.equal(meaning(found.shape, **options), allowed)
    return options


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", ["DynamicCache", "StaticCache"])
@pytest.mark.parametrize("create", [CAUSAL, WINDOW])
def test_every_state_of_a_cache(attention, kind, create):
    for past, queries, pad in itertools.product([0, 1, 3, 4, 6], [1, 2, 5], [None, 0, 1]):
        config = config_for("sdpa")
        config.sliding_window = 4 if create is WINDOW else None
        sizes = {"max_cache_len": 12} if kind == "StaticCache" else {}
        cache = getattr(transformers, kind)(config=config, **sizes)
        if past:
            cache.update(*torch.zeros(2, 2, 1, past, 1), 0)
        padding = (
            None if pad is None else torch.arange(past + queries) != torch.tensor([[pad], [-1]])
        )
        options = checked_options(create, attention, queries, padding, cache)
        assert (options is None) == (attention == "eager" and pad == past == 0)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_packed_and_bidirectional_masks(attention):
    positions = torch.tensor([[0, 1, 0, 1, 2, 3, 4], [3, 4, 5, 6, 7, 0, 0]])
    for create in (CAUSAL, WINDOW):
        assert callable(checked_options(create, attention, 7, position_ids=positions)["mask"])
    options = checked_options(masking.create_bidirectional_mask, attention, 7, positions > 0)
    assert options["mask"].shape == (2, 1, 1, 7)


def test_overlays_are_not_taken_for_causal():
    blocks = torch.tensor([[-1, 0, 0, -1]] * 2)
    assert checked_options(CAUSAL, "sdpa", 4, block_sequence_ids=blocks) is None
    assert [*checked_options(CAUSAL, "eager", 4, block_sequence_ids=blocks)] == ["mask"]
    assert checked_options(masking.create_bidirectional_sliding_window_mask, "sdpa", 9) is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_changed_mask_loses_its_options(mode):
    with mode():
        padding = torch.tensor([[False, True, True]])
        mask = CAUSAL(config_for("kaio_sdpa"), torch.empty(1, 3, 0), padding, None)
        padding[0, 1] = False
        assert torch.equal(meaning(mask.shape, **_masks.noted_options(mask)), mask)
        assert _masks.noted_options(mask.clone()) is None
        mask[..., 2] = True
        assert _masks.noted_options(mask) is None
