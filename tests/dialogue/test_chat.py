import io

import pytest

from sparsetext.dialogue.chat import Chat


def test_an_interrupted_reply_stays_in_the_history(trained):
    chat, pieces = Chat(trained, "A sailor.", "greedy", 50, 0), []

    def impatient(text, support):
        pieces.append(text)
        if len(pieces) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        chat.reply("Hello", impatient)
    assert [turn.content for turn in chat.turns] == ["Hello", "".join(pieces).strip()]


def test_a_long_conversation_goes_on_past_the_context(trained):
    chat = Chat(trained, "A sailor.", None, 10, 0)
    for _ in range(8):
        chat.reply("The cat sees the moon.", lambda *_: None)
    assert len(chat.turns) == 16


def test_piped_input_gets_replies_only_and_commands_work(cli, trained, monkeypatch):
    def talk(lines, *flags):
        monkeypatch.setattr("sys.stdin", io.StringIO(lines))
        return cli("chat", trained, "--max-new-tokens", 4, "--seed", 0, *flags)

    once = talk("Hello\n", "--decoder", "greedy", "--persona", "A sailor.")
    twice = talk("/persona A sailor.\r\n/decoder greedy\r\nHello\r\n\r\n/reset\r\nHello\r\n/quit\r\nHello\r\n")
    assert once.status == twice.status == 0
    assert once.out.strip()
    assert twice.out == once.out * 2
    assert talk("/decoder beam\n").status == 2


def test_shading_colours_tokens_on_a_terminal(cli, trained, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
    assert "\x1b[30;48;" in cli("chat", trained, "--shade", "--max-new-tokens", 4, "--seed", 0).out
