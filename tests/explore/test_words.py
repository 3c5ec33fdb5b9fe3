from loadgen.stores.tokens import looks_random, split


def test_a_signed_value_is_the_same_number_of_words_whatever_its_time():
    payload, signature = "eJxVjEsOwjAMBe-SNYqwm37UJXvOENmxQwtVIyXp", "aB3dE5fG7hI9jK1lM3nO5pQ7rS9tU1vW3xY5zA7bC9d"
    for time in ("1xhpAb", "1xhp3b", "1xhp42"):
        assert split(f".{payload}:{time}:{signature}") == [".", payload, ":", f"{time}:{signature}"]
        assert looks_random(f"{time}:{signature}")
    assert split(f"app:tokens:{signature}")[:3] == ["app", ":", "tokens"]
