"""Pipecat's Realtime service in a pipeline, through a tool call and a reply that fails."""

import asyncio

from common import ADDRESS, FAIL, HELLO, RATE, WEATHER, report, speech, until
from pipecat.adapters.llm.schemas.tools_schema import ToolsSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.workers.runner import WorkerRunner


class Speaker(FrameProcessor):
    def __init__(self):
        super().__init__()
        self.said, self.samples = [], 0
        self.interrupted = asyncio.Event()
        self._text = ""

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TTSAudioRawFrame):
            self.samples += frame.num_frames
        elif isinstance(frame, frames.TTSTextFrame):
            self._text += frame.text
        elif isinstance(frame, frames.InterruptionFrame):
            self.interrupted.set()
        elif isinstance(frame, frames.LLMFullResponseEndFrame) and self._text:
            self.said.append(self._text)
            self._text = ""
            await self.broadcast_frame(frames.BotStoppedSpeakingFrame)  # as an output transport does
        await self.push_frame(frame, direction)


async def speak(worker, speaker, pitch):
    """Pipecat interrupts itself a moment after it is told that speech has begun.

    A person is still talking then. A turn sent all at once may already have its reply, which would be cut.
    """
    speaker.interrupted.clear()
    await worker.queue_frame(frames.InputAudioRawFrame(speech(pitch, pause=0).tobytes(), RATE, 1))
    await speaker.interrupted.wait()
    await worker.queue_frame(frames.InputAudioRawFrame(bytes(2 * RATE), RATE, 1))  # a second of silence


async def realtime():
    asked, errors = [], []

    async def weather(params: FunctionCallParams, city: str):
        """The weather in a city.

        Args:
            city: Its name.
        """
        asked.append(city)
        await params.result_callback("sunny")

    settings = OpenAIRealtimeLLMService.Settings(system_instruction="Be brief.")
    llm = OpenAIRealtimeLLMService(api_key="none", base_url=f"ws://{ADDRESS}/realtime", settings=settings)
    context = LLMContext([{"role": "user", "content": "Typed."}], ToolsSchema([weather]))
    user, assistant = LLMContextAggregatorPair(context)
    worker = PipelineWorker(Pipeline([user, llm, speaker := Speaker(), assistant]), enable_rtvi=False)
    worker.add_event_handler("on_pipeline_error", lambda _, frame: errors.append(frame.error))
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())

    await worker.queue_frame(frames.LLMRunFrame())
    await until(lambda: speaker.said)
    for turns, pitch in enumerate([WEATHER, FAIL, HELLO], 2):
        await speak(worker, speaker, pitch)
        await until(lambda: len(speaker.said) == turns)  # noqa: B023
    await worker.queue_frame(frames.EndFrame())
    await running
    return {"asked": asked, "said": speaker.said, "samples": speaker.samples, "errors": errors}


report(realtime=realtime)
