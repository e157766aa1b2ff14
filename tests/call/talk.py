"""The turn machine alone, with no threads and no audio."""

from s2s.call import turns
from s2s.call.rules import Rules
from s2s.call.turns import Frame, Judged, State, Transcribed

FRAME = 0.032


class Talk:
    """Drives the machine as the conductor does, and logs (time, command)."""

    def __init__(self, **rules):
        self.rules, self.state, self.now, self.log = Rules(**rules), State(), 0.0, []

    def send(self, event):
        self.state, commands = turns.step(self.state, event, self.now, self.rules)
        self.log += [(self.now, command) for command in commands]
        return self

    def sound(self, seconds, probability):
        for _ in range(round(seconds / FRAME)):
            self.now += FRAME
            self.send(Frame(probability, FRAME))
        return self

    def speak(self, seconds=1.0):
        return self.sound(seconds, 0.9)

    def pause(self, seconds=0.2):
        return self.sound(seconds, 0.0)

    def words(self, text, finished=1.0, **more):
        request = self.state.requests
        return self.send(Transcribed(request, text, **more)).send(Judged(request, finished))

    def replying(self):
        self.speak().pause().words("Hello.").send("reply_ready").pause(0.5)
        assert self.state.reply == "playing"
        self.log.clear()
        return self

    @property
    def names(self):
        return [
            c if isinstance(c, str) else type(c).__name__ for _, c in self.log if c != "forget_transcription"
        ]

    def only(self, kind):
        (found,) = [(at, c) for at, c in self.log if c == kind or type(c) is kind]
        return found
