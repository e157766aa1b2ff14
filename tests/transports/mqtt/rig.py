"""A private mosquitto, and the rest of a home: a client that hears every topic."""

import json
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress

from paho.mqtt import client as paho

from s2s import Handler, Text, ToolCall
from s2s_pipelines import Assistant
from s2s_pipelines.bench.stages import FixedTTS
from tests.call.rig import LevelSTT
from tests.fakes import LevelVAD
from tests.waiting import wait_until

EVERYTHING = {"transcripts": True, "commands": ["say", "ask", "interrupt", "mute"]}


class Mosquitto:
    def __init__(self, program, folder):
        self.folder, self._program, self._process = folder, program, None
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
            self.port, self.guarded_port = one.getsockname()[1], two.getsockname()[1]

    def start(self, *guarded):
        self._write_config(guarded)
        self._process = subprocess.Popen([self._program, "-c", self.folder / "conf"])
        wait_until(self._listening)

    def reload(self, *guarded):
        self._write_config(guarded)
        self._process.send_signal(signal.SIGHUP)

    def _write_config(self, guarded):
        """`guarded` are the settings of a second listener."""
        lines = ["per_listener_settings true", f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        lines += [f"listener {self.guarded_port} 127.0.0.1", *guarded] if guarded else []
        (self.folder / "conf").write_text("\n".join(lines) + "\n")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _listening(self):
        assert self._process.poll() is None, "mosquitto did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


class Obedient(Handler):
    """Given `name {arguments}` it calls that tool, and it repeats anything else."""

    def process(self, items, job):
        for prompt in items:
            last, self.tools = prompt.messages[-1], {tool.name: tool for tool in prompt.tools}
            name, _, arguments = last.text.partition(" ")
            yield ToolCall(name, arguments) if name in self.tools else Text(f"Heard: {last.text}")


class Home:
    def __init__(self, broker):
        self.broker, self.messages, self.llm = broker, [], Obedient()
        self._closing = ExitStack()

    def listen(self):
        """A new client, which first gets whatever is retained."""
        self.messages, subscribed = (messages := []), []
        self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.on_message = lambda *args: messages.append(args[2])
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.broker.port)
        client.subscribe("#")
        client.loop_start()
        self._closing.callback(client.loop_stop)
        self._closing.callback(client.disconnect)
        wait_until(lambda: subscribed)

    def assistant(self, conversation=None, opt_in=EVERYTHING, sentences=None, wake=None, **mqtt):
        stages = {"vad": LevelVAD, "turn": "text", "stt": LevelSTT, "tts": FixedTTS(delay_ms=0)}
        mqtt = {"port": self.broker.port, **opt_in, **mqtt}
        made = Assistant(
            "cpu", **stages, wake=wake, llm=self.llm, mqtt=mqtt, conversation=conversation, commands=sentences
        )
        return self._closing.enter_context(made)

    def online(self, conversation=None, **mqtt):
        self.broker.start()
        self.listen()
        assistant = self.assistant(conversation, **mqtt)
        self.sees(f"{mqtt.get('prefix', 's2s')}/status", "online")
        return assistant

    def send(self, topic, payload="", retain=False):
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(30)

    def on(self, topic):
        return [message.payload.decode() for message in self.messages if message.topic == topic]

    def sees(self, topic, latest):
        wait_until(lambda: self.on(topic)[-1:] == [latest])

    def news(self, topic, count=1, playing=None):
        """That message on a topic of JSON. The call that is `playing` is listened to meanwhile."""
        wait_until(lambda: len(self.on(topic)) >= count or (playing and playing.speaker.read(2400) is None))
        return json.loads(self.on(topic)[count - 1])

    def close(self):
        self._closing.close()
