"""Runs each trial in a process of its own, so that a crash is a finding too, and shrinks what fails."""

import contextlib
import multiprocessing
from dataclasses import replace

import numpy as np

import opsmith
from fuzz.generation import pruned, random_program
from fuzz.programs import SOURCES, Program, Step, UnfitError, answers_for, formulas_for
from fuzz.trials import attempt, random_trials

MOST_SECONDS = 120
PASSED, UNTRIED = "passed", "untried"


def outcome_of(program, trial):
    """`PASSED`, `UNTRIED`, or what went wrong, which starts with its kind."""
    processes = multiprocessing.get_context("fork")
    reader, writer = processes.Pipe(duplex=False)

    def child():
        try:
            writer.send(PASSED if attempt(program, trial) else UNTRIED)
        except Exception as error:
            writer.send(f"{type(error).__name__}: {error}")

    process = processes.Process(target=child)
    process.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(MOST_SECONDS) else f"Timeout: no answer in {MOST_SECONDS} s"
    except EOFError:
        process.join()
        return f"Crash: exit status {process.exitcode}"
    finally:
        process.kill()
        process.join()


def simpler_programs(program):
    steps, answers = program.steps, answers_for(program)

    def with_step(i, step):
        return Program([*steps[:i], step, *steps[i + 1 :]], program.outputs, program.sizes)

    computed = [i for i, step in enumerate(steps) if step.op not in SOURCES]
    yield from (replace(program, outputs=[i]) for i in computed if [i] != program.outputs)
    for i in program.outputs if len(program.outputs) > 2 else ():
        yield replace(program, outputs=[j for j in program.outputs if j != i])
    tensors = formulas_for(program, is_symbolic=True)
    for i in reversed([i for i in computed if i not in program.outputs]):
        shape = [
            str(size) if str(size) in program.sizes else value
            for size, value in zip(tensors[i].shape, answers[i].array.shape, strict=True)
        ]
        yield with_step(
            i, Step("input", [], {"shape": shape, "dtype": tensors[i].dtype, "data": "whole", "seed": i})
        )
        for operand in steps[i].inputs:
            bypassed = [
                replace(step, inputs=[operand if j == i else j for j in step.inputs]) for step in steps
            ]
            yield replace(program, steps=bypassed)
    sources = [step for step in steps if step.op in SOURCES]
    for size in {size for step in sources for size in program.shape_of(step) if size > 1}:
        for smaller in (1, size // 2):
            shrunk = [
                replace(
                    step,
                    options=step.options
                    | {"shape": [smaller if each == size else each for each in step.options["shape"]]},
                )
                if step.op in SOURCES
                else step
                for step in steps
            ]
            yield Program(
                shrunk,
                program.outputs,
                {name: smaller if value == size else value for name, value in program.sizes.items()},
            )


def shrunk(program, trial, outcome):
    """A program that no single change makes simpler while it still fails in the same way."""
    for candidate in map(pruned, simpler_programs(program)):
        with contextlib.suppress(opsmith.Error, UnfitError, IndexError):
            answers_for(candidate)
            formulas_for(candidate, is_symbolic=True)
            found = outcome_of(candidate, trial)
            if found.split(":")[0] == outcome.split(":")[0]:
                return shrunk(candidate, trial, found)
    return program, outcome


def search(seed, targets, counts, device="cpu"):
    """Yields a report for each trial of one case that fails, and counts the others by their way."""
    with np.errstate(all="ignore"):
        program = random_program(seed)
        for trial in random_trials(seed, targets, device):
            outcome = outcome_of(program, trial)
            counts[trial.way] += outcome != UNTRIED
            if outcome not in (PASSED, UNTRIED):
                smallest, outcome = shrunk(program, trial, outcome)
                yield f"Seed {seed}: {outcome}\n{trial}\n{smallest}\n{smallest.to_json()}\n"
