import pytest

from forebay.resp.buffer import ProtocolError
from forebay.resp.replies import ReplyReader, elements, is_nil

REPLIES = [
    b"+OK\r\n",
    b"-ERR \xff\r\n",
    b":-1\r\n",
    b"$-1\r\n",
    b"*-1\r\n",
    b"_\r\n",
    b"$0\r\n\r\n",
    b"$4\r\n\r\n*1\r\n",
    b"*0\r\n",
    b",1e3\r\n",
    b"#t\r\n",
    b"(123456789012345678901234567890\r\n",
    b"=7\r\ntxt:abc\r\n",
    b"!3\r\nERR\r\n",
    b"%1\r\n*1\r\n:1\r\n~2\r\n_\r\n*0\r\n",
    b"|1\r\n+key\r\n+value\r\n:5\r\n",
    b">2\r\n+invalidate\r\n_\r\n",
    b"*1\r\n" * 5000 + b":1\r\n",
]


@pytest.mark.parametrize("size", [1, 2, 7, 10**6])
def test_every_type_is_framed_however_it_arrives(size):
    stream, reader, found = b"".join(REPLIES) + b"$5\r\nab", ReplyReader(), []
    for start in range(0, len(stream), size):
        reader.feed(stream[start : start + size])
        found += iter(reader.next_reply, None)
    assert found == REPLIES
    assert not reader.saw_nested_push


def test_a_push_inside_a_reply_is_noticed_and_not_counted():
    reader, reply = ReplyReader(), b"*2\r\n:1\r\n>1\r\n+news\r\n:2\r\n"
    reader.feed(reply + b"+next\r\n")
    assert reader.next_reply() == reply
    assert reader.saw_nested_push


@pytest.mark.parametrize("stream", [b"HTTP/1.1 400\r\n", b"$x\r\n", b"*" + b"9" * 30 + b"\r\n"])
def test_what_is_not_resp_is_refused(stream):
    reader = ReplyReader()
    reader.feed(stream)
    with pytest.raises(ProtocolError):
        reader.next_reply()


def test_elements_keep_their_bytes():
    assert elements(b"*15\r\n" + b"".join(REPLIES[:15])) == REPLIES[:15]


def test_only_nulls_are_nil():
    assert [reply for reply in REPLIES if is_nil(reply)] == [b"$-1\r\n", b"*-1\r\n", b"_\r\n"]
