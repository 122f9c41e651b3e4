#!/usr/bin/env python3
"""Write this folder's JSON Lines files from the phrase banks. The same seed gives the same bytes."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum
from pathlib import Path

import phrases
from phrases import Graded, Topic

SEED = 0
# With these, a review is about 10 to 20 of GPT-2's tokens.
WORDS = range(9, 17)
LONGEST_OPENING = 7


class Tone(IntEnum):
    SCATHING = -2
    POOR = -1
    MIXED = 0
    GOOD = 1
    GLOWING = 2


GRADES = [Tone.SCATHING, Tone.POOR, Tone.GOOD, Tone.GLOWING]


class Awaits(Enum):
    """What an opening needs next."""

    DEED = "The film ..."
    QUALITY = "The script in this film ..."
    NOUN = "I would call the film ..."
    REACTION = "After watching the film, I ..."


@dataclass(frozen=True)
class Opening:
    text: str
    awaits: Awaits
    topic: Topic


class Writer:
    """Composes reviews, none twice. For training data it never uses the last phrase of a graded list."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.uses_held_out_phrases = False
        self.written: set[str] = set()

    def pick(self, tone: Tone, *banks: Graded) -> str:
        options = self.rng.choice(banks)[GRADES.index(tone)]
        return self.rng.choice(options if self.uses_held_out_phrases else options[:-1])

    def opening(self) -> Opening:
        choose = self.rng.choice
        topic = choose(phrases.TOPICS)
        subject = f"{choose(['the', 'this'])} {choose(topic.subjects)}"
        text, awaits = choose(
            [
                (subject, Awaits.DEED),
                (f"{choose(phrases.LEAD_INS)} {subject}", Awaits.DEED),
                (f"{choose(phrases.LEAD_INS)} {subject}", Awaits.DEED),
                (f"the {choose(topic.aspects)} {topic.preposition} {subject}", Awaits.QUALITY),
                (choose(phrases.NAMINGS).format(subject), Awaits.NOUN),
                (f"{topic.occasion} {subject}, I", Awaits.REACTION),
            ]
        )
        if len(text.split()) > LONGEST_OPENING:
            return self.opening()
        return Opening(text[0].upper() + text[1:], awaits, topic)

    def first_clause(self, opening: Opening, tone: Tone) -> str:
        def adjective() -> str:
            return self.pick(tone, opening.topic.adjectives, phrases.ADJECTIVES)

        noun, span = self.pick(tone, phrases.NOUNS), self.rng.choice(phrases.SPANS)
        deed, general_deed = self.pick(tone, opening.topic.deeds), self.pick(tone, phrases.DEEDS)
        quality = self.pick(tone, phrases.ADJECTIVES)
        options = {
            Awaits.DEED: [
                deed,
                deed,
                deed,
                general_deed,
                general_deed,
                f"was {noun}",
                f"was {quality} {span}",
            ],
            Awaits.QUALITY: [
                f"was {adjective()}",
                f"struck me as {adjective()}",
                f"was {adjective()} {span}",
            ],
            Awaits.NOUN: [noun, noun, f"{noun} {span}", quality],
            Awaits.REACTION: [self.pick(tone, phrases.REACTIONS), f"thought it was {noun}"],
        }
        return self.rng.choice(options[opening.awaits])

    def second_clause(self, topic: Topic, tone: Tone) -> str:
        aspect, adjective = self.rng.choice(topic.aspects), self.pick(tone, topic.adjectives)
        return self.rng.choice(
            [
                f"the {aspect} was {adjective}",
                f"I found the {aspect} {adjective}",
                f"it {self.pick(tone, topic.deeds, phrases.DEEDS)}",
                f"I {self.pick(tone, phrases.REACTIONS)}",
            ]
        )

    def mixed_completion(self, opening: Opening) -> str:
        if opening.awaits is not Awaits.REACTION and self.rng.random() < 0.25:
            verb = "" if opening.awaits is Awaits.NOUN else "was "
            return f"{verb}{self.rng.choice(phrases.SHRUGS)} {self.rng.choice(phrases.SPANS)}"
        first, second = self.rng.sample([Tone.POOR, Tone.GOOD], 2)
        aspect, adjective = (
            self.rng.choice(opening.topic.aspects),
            self.pick(second, opening.topic.adjectives),
        )
        link = self.rng.choice([", but", ", though", ", yet", ", even if"])
        return f"{self.first_clause(opening, first)}{link} the {aspect} was {adjective}"

    def draft(self, opening: Opening, tone: Tone) -> str:
        if tone is Tone.MIXED:
            return self.mixed_completion(opening)
        second = self.second_clause(opening.topic, tone)
        verdict = self.pick(tone, phrases.VERDICTS)
        endings = ["", f", and {second}", f", and {second}", f"; {second}", f": {verdict}"]
        return self.first_clause(opening, tone) + self.rng.choice(endings)

    def completion(self, opening: Opening, tone: Tone) -> str:
        while True:
            completion = f" {self.draft(opening, tone)}."
            review = opening.text + completion
            words = [word.strip(".,;:").lower() for word in review.split()]
            long_words = [word for word in words if len(word) > 3]
            repeats_itself = len(set(long_words)) < len(long_words)
            if len(words) in WORDS and not repeats_itself and review not in self.written:
                self.written.add(review)
                return completion

    def demonstration(self, tone: Tone) -> dict[str, str]:
        opening = self.opening()
        return {"prompt": opening.text, "completion": self.completion(opening, tone)}

    def pair(self, chosen_is_longer: bool) -> dict[str, str]:
        tones = [(low, high) for low in Tone for high in Tone if low < high]
        # Wide gaps are the commoner, since neighbouring tones are hard to tell apart.
        low, high = self.rng.choices(tones, weights=[(high - low) ** 2 for low, high in tones])[0]
        while True:
            first = self.opening()
            second = self.rng.choice([first, self.opening()])
            chosen = first.text + self.completion(first, high)
            rejected = second.text + self.completion(second, low)
            longer, shorter = (chosen, rejected) if chosen_is_longer else (rejected, chosen)
            # By a margin, so that it is the longer one in tokens too.
            if len(longer) > len(shorter) + 8 and len(longer.split()) > len(shorter.split()) + 1:
                return {"chosen": chosen, "rejected": rejected}


def distinct(count: int, draw: Callable[[], str]) -> list[str]:
    found: dict[str, None] = {}
    while len(found) < count:
        found[draw()] = None
    return list(found)


def main() -> None:
    writer = Writer(SEED)

    def save(name: str, rows: list[dict[str, str]]) -> None:
        writer.rng.shuffle(rows)
        text = "".join(json.dumps(row) + "\n" for row in rows)
        Path(__file__).with_name(name).write_text(text, encoding="utf-8", newline="\n")

    counts = {Tone.SCATHING: 160, Tone.POOR: 160, Tone.MIXED: 64, Tone.GOOD: 128, Tone.GLOWING: 128}
    save("demonstrations.jsonl", [writer.demonstration(tone) for tone, n in counts.items() for _ in range(n)])
    save("pairs.jsonl", [writer.pair(chosen_is_longer=row % 2 == 0) for row in range(640)])
    prompts = [{"prompt": text} for text in distinct(512 + 64, lambda: writer.opening().text)]
    save("prompts.jsonl", prompts[:512])
    save("prompts-test.jsonl", prompts[512:])
    writer.uses_held_out_phrases = True
    save("pairs-test.jsonl", [writer.pair(chosen_is_longer=row % 2 == 0) for row in range(100)])


if __name__ == "__main__":
    main()
