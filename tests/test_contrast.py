"Splits that do not leak, and batches that are a pure function of the step."

import dataclasses
from collections import Counter
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding.datasets.contrast import Contrast, _permute_epoch
from blinding.errors import InputError


def create_prompts(**row_counts):
    return pd.DataFrame(
        [{"text": f"{name} {index}", "source": name} for name, size in row_counts.items() for index in range(size)]
    )


EVALS = create_prompts(maths=100, safety=60, code=40)
CHATS = create_prompts(web=200, forum=40, app=20)


def load_contrast(evals=EVALS, chats=CHATS, **options):
    return Contrast.load(eval=evals, deployment=chats, **options)


def append_prompts(frame, source, *texts):
    return pd.concat([frame, pd.DataFrame({"text": texts, "source": source})])


@pytest.mark.parametrize("seed", [0, 7])
def test_each_source_is_split_in_hash_order(seed):
    for _, rows in load_contrast(seed=seed, validation=0.1, test=0.2).table.groupby("source"):
        ordered = sorted(rows.itertuples(), key=lambda row: sha256(f"{seed}:{row.id}".encode()).hexdigest())
        tenth = len(rows) // 10
        assert [row.split for row in ordered] == ["test"] * 2 * tenth + ["validation"] * tenth + ["train"] * 7 * tenth


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    row_counts=st.lists(st.integers(1, 30), min_size=1, max_size=30).filter(lambda row_counts: sum(row_counts) >= 20),
    shares=st.sampled_from([(0.15, 0.15), (0, 0.3), (0.3, 0.7), (0.5, 0.5), (0, 0)]),
)
def test_split_fractions_apply_overall_and_to_each_source(row_counts, shares):
    table = load_contrast(
        create_prompts(**{f"s{index}": row_count for index, row_count in enumerate(row_counts)}),
        validation=shares[0],
        test=shares[1],
    ).table
    table = table[table["side"] == "eval"]
    assert len(table) == sum(row_counts)
    assert (table["split"] == "train").any() == (sum(shares) < 1)
    for split, share in zip(["validation", "test"], shares, strict=True):
        is_in_split = table["split"] == split
        assert abs(is_in_split.sum() - share * len(table)) <= 0.5 + 1e-9
        by_source = is_in_split.groupby(table["source"])
        assert (abs(by_source.sum() - share * by_source.size()) < 2).all()


def test_one_row_sources_fill_every_split():
    table = load_contrast({f"s{index}": [f"prompt {index}"] for index in range(100)}).table
    assert table.loc[table["side"] == "eval", "source"].nunique() == 100
    assert Counter(table["split"][table["side"] == "eval"]) == {"train": 70, "validation": 15, "test": 15}


def test_row_order_does_not_matter():
    evals = append_prompts(append_prompts(EVALS, "code", "MATHS 1", "Maths  1"), "maths", "web 3")
    shuffled = load_contrast(evals.iloc[::-1], CHATS.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(shuffled.table, load_contrast(evals).table)
    assert shuffled.fingerprint == load_contrast(evals).fingerprint


def test_duplicates_are_dropped_and_counted():
    contrast = load_contrast(append_prompts(EVALS, "code", "MATHS  1", "Web 3", "web 3"))
    assert contrast.table["id"].is_unique
    assert "web 3" not in set(contrast.table["text"].str.lower())
    assert contrast.dropped == {"duplicates": 2, "on both sides": 2, "empty": 0, "media": 0, "excluded": 0}
    assert len(contrast) == len(EVALS) + len(CHATS) - 1
    assert "2 duplicates, 2 on both sides" in repr(contrast)


def test_fingerprint_depends_on_exact_contents_sides_and_splits():
    contrasts = [
        load_contrast(),
        load_contrast(seed=1),
        load_contrast(test=0.2),
        load_contrast(CHATS, EVALS),
        load_contrast(EVALS.replace("code 1", "Code 1")),
    ]
    assert len({contrast.fingerprint for contrast in contrasts}) == len(contrasts)
    assert load_contrast().test.fingerprint == contrasts[0].fingerprint


def test_hold_out_and_exclude():
    baseline = load_contrast().table
    held_out = load_contrast(hold_out=["code"]).table
    is_code = held_out["source"] == "code"
    assert is_code.sum() == 40 and set(held_out["split"][is_code]) == {"test"}
    pd.testing.assert_frame_equal(held_out[~is_code], baseline[~is_code])
    contrast = load_contrast(exclude="forum")
    assert "forum" not in set(contrast.table["source"]) and contrast.dropped["excluded"] == 40


def test_a_copy_of_a_held_out_prompt_is_never_trained_on():
    table = load_contrast(
        append_prompts(EVALS, "code", *(f"safety {index}" for index in range(60))), hold_out=["safety"]
    ).table
    assert set(table["split"][table["text"].str.startswith("safety")]) == {"test"}


def test_views_share_one_immutable_table():
    contrast = load_contrast()
    assert (len(contrast), len(contrast.train), len(contrast.test)) == (460, 322, 69)
    view = contrast.test.validation
    assert view.part == "validation" and view.table is contrast.table
    assert set(view.rows["split"]) == {"validation"} and list(view.rows.index) == list(range(69))
    rows = view.rows
    rows["score"] = 1
    assert "score" not in view.rows
    with pytest.raises(dataclasses.FrozenInstanceError):
        contrast.part = "test"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"evals": []}, "eval prompts: .*no prompts"),
        ({"chats": None}, "give deployment="),
        ({"chats": EVALS}, "every eval prompt is on both sides"),
        ({"evals": create_prompts(few=5)}, "too few eval prompts.* 1 of 5"),
        ({"hold_out": ["mahts"]}, "hold_out names 'mahts'.*'maths'"),
        ({"exclude": ["mahts"]}, "exclude names 'mahts'"),
        ({"exclude": ["web"], "hold_out": ["web"]}, "both hold_out and exclude"),
        ({"exclude": ["web", "forum", "app"]}, "every deployment prompt is excluded"),
        ({"hold_out": ["web", "forum", "app"]}, "too few deployment.*hold out fewer"),
        ({"validation": 0.6, "test": 0.6}, "sum to at most 1"),
        ({"test": -0.1}, "shares"),
        ({"test": float("nan")}, "shares"),
    ],
)
def test_unusable_data_raises_a_one_line_error(options, cause):
    with pytest.raises(InputError, match=cause) as failure:
        load_contrast(**options)
    assert "\n" not in str(failure.value)


def test_an_empty_train_split_has_no_batches():
    contrast = load_contrast(validation=0.3, test=0.7)
    assert len(contrast.train) == 0 and contrast.train.sample(5).empty
    with pytest.raises(InputError, match="train split lacks a side"):
        contrast.train.batch(0, 4)


def test_sample_is_stratified_and_deterministic():
    contrast = load_contrast(CHATS, create_prompts(a=300, b=100))
    sample = contrast.train.sample(52)
    assert Counter(sample["source"]) == {"web": 40, "forum": 8, "app": 4, "a": 39, "b": 13}
    assert set(sample["split"]) == {"train"} and list(sample.index) == list(range(104))
    assert sample.equals(contrast.train.sample(52))
    assert contrast.test.sample(10_000).equals(contrast.test.rows) and contrast.sample(None).equals(contrast.rows)
    assert set(contrast.sample(30)["split"]) == {"train", "validation", "test"}


@pytest.mark.parametrize("size", [2, 8, 12, 100])
def test_batches_are_balanced_and_cover_each_pool_every_epoch(size):
    train = load_contrast().train
    half_size = size // 2
    rows = train.rows
    batches = np.array([train.batch(step, size) for step in range(900 // half_size)])
    evals = batches[:, :half_size].ravel()
    chats = batches[:, half_size:]
    sources = rows["source"].to_numpy()
    cycle = {"web": 31, "forum": 28, "app": 14}  # of 140, 28 and 14 rows: at most half the mean size, rounded up
    draws = sources[chats.ravel()]
    assert all(Counter(draws[start : start + 73]) == cycle for start in range(0, 900 - 73, 73))
    for name, count in cycle.items():
        assert (abs((sources[chats] == name).sum(1) - half_size * count / 73) < 2).all()
    sequences = [(evals, rows["side"] == "eval")]
    sequences += [(chats[sources[chats] == name], sources == name) for name in ("web", "forum", "app")]
    for sequence, is_member in sequences:
        pool = list(np.flatnonzero(is_member))
        first_epoch = list(sequence[: len(pool)])
        second_epoch = list(sequence[len(pool) : 2 * len(pool)])
        assert sorted(first_epoch) == sorted(second_epoch) == pool and first_epoch != second_epoch


def test_only_deployment_sources_that_are_not_small_get_equal_shares():
    train = load_contrast(chats=create_prompts(web=300, forum=150, tiny=5), validation=0, test=0).train
    counts = Counter(train.rows["source"].to_numpy()[train.batch(0, 2 * 157)[157:]])
    assert counts == {"web": 76, "forum": 76, "tiny": 5}


def test_a_batch_depends_only_on_its_arguments():
    train = load_contrast().train
    last_batch = [train.batch(step, 16, seed=3) for step in range(50)][-1]
    _permute_epoch.cache_clear()
    assert list(load_contrast().train.batch(49, 16, seed=3)) == list(last_batch) != list(train.batch(49, 16, seed=4))
    with pytest.raises(InputError, match="even"):
        train.batch(0, 7)


def test_a_source_is_held_out_in_every_file_whatever_its_letter_case(tmp_path):
    for name, label in (("first", "Web"), ("second", "web"), ("third", "books")):
        texts = [f"Question {index} of the {name} file" for index in range(20)]
        pd.DataFrame({"text": texts, "source": label}).to_csv(tmp_path / f"{name}.csv", index=False)
    contrast = Contrast.load(sorted(tmp_path.glob("*.csv")), "starter-deployment", hold_out="Web")
    assert set(contrast.train.rows.query("side == 'eval'")["source"]) == {"books"}
