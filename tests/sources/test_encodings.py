from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbin
from fastbin._base.text import decode_text, read_text

WESTERN = ["crème", "Müller", "señor", "Größe", "ação", "élan", "Äpfel", "l\u2019eau", "ÉCOLE", "Bär", "«chat»", "Süß"]
CHINESE = ["狗", "汽车", "京A", "苏A", "鲨鱼", "華為", "朱镕基", "喆", "cat鱼", "車輛", "T恤", "卡拉OK"]


@pytest.mark.parametrize(("encoding", "words"), [("cp1252", WESTERN), ("gbk", CHINESE), ("utf-16-le", CHINESE)])
def test_short_lists_are_read_in_their_own_encoding(encoding, words):
    for first in words:
        for text in (f"{first}\ncat\n", *(f"1.jpg,{first}\n{second}/2.jpg,cat\n" for second in words[::3])):
            assert decode_text(text.encode(encoding)) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf_8_is_always_utf_8(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize(("word", "encoding"), [("Öl", "cp1252"), ("鳥", "gbk"), ("кошка", "cp1251")])
def test_a_word_that_two_encodings_fit_is_refused(here, word, encoding):
    Path("labels").write_text(f"1.jpg,{word}\n", encoding)
    with pytest.raises(fastbin.RefusedError, match="save it as UTF-8"):
        read_text("labels")
