import tokenizers

from lateshard.indexing.models.vocabularies import FastVocabulary


def test_words_tokenised_together_give_their_own_tokens(model):
    file = f"{model}/tokenizer.json"
    vocabulary, reference = FastVocabulary(file), tokenizers.Tokenizer.from_file(file)
    words = ["", "Light,", "\u0301e", "[SEP]", "a\nb", "東京", "x" * 200, "\0", "☃", ""]
    for texts in (
        [],
        [""],
        words,
        [*words, "`code`"],
        [*words, "\u1fef"],
    ):  # The last normalises to a backtick.
        expected = [reference.encode(text, add_special_tokens=False).ids for text in texts]
        assert vocabulary.encode(texts) == expected
