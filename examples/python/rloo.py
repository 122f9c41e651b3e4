"""RLOO in twenty lines, on `pistar.Model`.

`python rloo.py` measures it against the exact optimum in the lab, and `python rloo.py MODEL` teaches a chat
model to answer with an exclamation.
"""

import sys
from collections.abc import Callable
from statistics import mean
from typing import Any

import pistar

Reward = Callable[[list[pistar.Sample]], list[float]]
GROUP = 8


def rloo(
    policy: pistar.Model, prompts: list[Any], reward: Reward, beta: float, rate: float, steps: int
) -> None:
    reference = policy.copy(trainable=False)
    for step in range(steps):
        batch = [prompts[(4 * step + index) % len(prompts)] for index in range(4)]
        samples = policy.sample(batch, num_generations=GROUP, max_completion_length=8, seed=step)
        rewards = reward(samples)
        anchors = reference.logprobs(samples)
        kls = [sum(sample.logprobs) - sum(anchor) for sample, anchor in zip(samples, anchors, strict=True)]
        returns = [earned - beta * kl for earned, kl in zip(rewards, kls, strict=True)]

        derivatives = []
        for index, sample in enumerate(samples):
            first = index - index % GROUP
            others = (sum(returns[first : first + GROUP]) - returns[index]) / (GROUP - 1)
            advantage = returns[index] - others
            derivatives.append([-advantage / len(samples)] * len(sample.token_ids))
        policy.backward(samples, derivatives)
        policy.step(learning_rate=rate * (1 - step / steps))
        if (step + 1) % (steps // 5) == 0:
            print(f"step {step + 1}: reward {mean(rewards):.2f}, KL {mean(kls):.2f}")


def in_the_lab() -> None:
    lab = pistar.Lab(beta=0.5)
    policy = lab.model()
    before = lab.measure(policy).kl_to_optimum
    rloo(policy, lab.prompts, lab.reward, lab.beta, rate=0.05, steps=1000)
    print(f"KL to π*: {before:.3f} before, {lab.measure(policy).kl_to_optimum:.3f} after")


def on_a_real_model(name: str) -> None:
    def exclaims(samples: list[pistar.Sample]) -> list[float]:
        return [float("!" in sample.text) for sample in samples]

    topics = "cats rain Paris chess bread the_moon jazz bees trains tea snow maps owls rivers opera glass"
    chats = [
        [{"role": "user", "content": f"Do you like {topic.replace('_', ' ')}?"}] for topic in topics.split()
    ]
    policy = pistar.Model(name, lora=pistar.LoraConfig())

    def held_out_reward() -> float:
        return mean(exclaims(policy.sample(chats[12:], num_generations=16, max_completion_length=8)))

    before = held_out_reward()
    rloo(policy, chats[:12], exclaims, beta=0.05, rate=5e-4, steps=15)
    print(f"held-out reward: {before:.2f} before, {held_out_reward():.2f} after")
    policy.save("runs/exclaims")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        on_a_real_model(sys.argv[1])
    else:
        in_the_lab()
