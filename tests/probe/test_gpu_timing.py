"""How the probe times a GPU, as far as a CPU can show it."""

import time
from unittest import mock

import torch
from autotune._probe.meters import Ballast, CpuMeter
from autotune._probe.models import build_model, optimizer_for
from autotune._probe.parts import find_parts
from autotune._probe.recorder import Recorder
from probe.small_models import estimate_of, job_of


class SlowMeter(CpuMeter):
    """Its clock counts a second for each reading, and an hour for all else that it is asked."""

    clock = head_starts = 0

    def now(self):
        self.clock += 1
        return self.clock

    def give_head_start(self):
        self.head_starts += 1
        self.clock += 3600

    def allocated(self):
        self.clock += 3600
        return super().allocated()


def test_neither_the_allocator_nor_a_head_start_is_in_a_phases_time():
    job, recordings, meter = job_of(estimate_of("llama")), [], SlowMeter()
    model = build_model(job, "cpu", None)
    optimizer = optimizer_for(model)
    with mock.patch("autotune._probe.recorder.meter_for", return_value=meter):
        Recorder(find_parts(model), recordings.append, timed_steps=2)
    tokens = torch.randint(500, (1, 32))
    while not recordings:
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
    assert set(recordings[0].seconds.values()) == {1}
    assert meter.head_starts == 2 * 4  # before the embedding and the layer, until bytes are counted
    assert recordings[0].bytes["layer"] > 0


def test_ballast_queues_as_many_gemms_as_fill_its_time_and_draws_no_number_of_the_script():
    meter = mock.Mock(now=time.perf_counter, seconds=lambda *_: 8 * 0.002)
    state = torch.get_rng_state()
    ballast = Ballast("cpu", 16, meter)
    with mock.patch("torch.mm") as product:
        ballast.queue(0.049)
    assert product.call_count == 25
    assert torch.equal(torch.get_rng_state(), state)
