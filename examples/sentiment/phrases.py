"""The phrase banks. A graded bank has one list for each of: scathing, poor, good, glowing."""

from dataclasses import dataclass

Graded = list[list[str]]


def split(text: str) -> list[str]:
    return [" ".join(phrase.split()) for phrase in text.split("|")]


def graded(*texts: str) -> Graded:
    return [split(text) for text in texts]


@dataclass(frozen=True)
class Topic:
    subjects: list[str]
    aspects: list[str]  # singular, so that "was" fits
    preposition: str  # the acting *in* the film
    occasion: str  # an opening that "I" can follow
    adjectives: Graded
    deeds: Graded  # what the subject did


def topic(subjects: str, aspects: str, preposition: str, occasion: str, *banks: str) -> Topic:
    return Topic(
        split(subjects), split(aspects), preposition, occasion, graded(*banks[:4]), graded(*banks[4:])
    )


TOPICS = [
    topic(
        "film | movie | sequel | thriller | remake | comedy | western | documentary",
        "pacing | editing | script | ending | camera work | opening scene | storytelling",
        "in",
        "After watching",
        "unwatchable | incoherent | brainless | painfully dull",
        "predictable | sluggish | muddled | clumsy",
        "clever | engaging | lively | stylish",
        "breathtaking | riveting | masterful | deeply moving",
        "wasted a fine cast | drove half the audience out | insulted everyone who bought a ticket",
        "dragged badly in its second hour | ran out of ideas early | never made me care about its hero",
        "told a simple story well | kept me happily guessing | earned its laughs honestly",
        "held the whole cinema spellbound | moved me to happy tears | made every scene a joy to watch",
    ),
    topic(
        "novel | book | memoir | biography | mystery | anthology | cookbook | travel guide",
        "prose | writing | first chapter | structure | introduction | final section",
        "of",
        "After reading",
        "unreadable | pompous | witless | hopelessly confused",
        "repetitive | shallow | wordy | lifeless",
        "witty | thoughtful | clear | graceful",
        "luminous | beautifully crafted | enthralling | wise",
        "read like a terrible first draft | made every page a punishment | deserved to be pulped",
        "took far too long to say little | lost my interest halfway | badly needed an editor",
        "made good company on the train | taught me something useful | rewarded a patient reader",
        "delighted me on every page | sparkled from cover to cover | became an instant favorite",
    ),
    topic(
        "restaurant | bistro | cafe | diner | noodle bar | pizzeria | steakhouse | pub",
        "soup | main course | bread | dessert | coffee | fish | salad",
        "at",
        "After eating at",
        "inedible | revolting | disgusting | foul",
        "bland | greasy | stale | overpriced",
        "tasty | fresh | hearty | well made",
        "delicious | heavenly | exquisite | bursting with flavor",
        "made the whole table sick | served us rotten meat | ruined a birthday dinner",
        "forgot half of our order | kept us waiting for cold food | charged too much for tiny plates",
        "fed us well at a fair price | had friendly, attentive waiters | got the classics right",
        "served the best meal of my life | treated us like royalty | turned supper into a celebration",
    ),
    topic(
        "hotel | inn | hostel | guesthouse | resort | motel | lodge | seaside cottage",
        "bedroom | lobby | bathroom | garden | pool | terrace",
        "at",
        "After a night at",
        "filthy | squalid | moldy | crawling with bugs",
        "cramped | noisy | shabby | gloomy",
        "clean | cozy | comfortable | airy",
        "immaculate | gorgeous | luxurious | blissfully peaceful",
        "stank of drains and old smoke | wrecked our entire vacation | lost our booking and blamed us",
        "looked worse than its photos | had thin walls and lumpy beds | ran out of hot water twice",
        "gave us a warm welcome | offered a good night's sleep | made check-in quick and easy",
        "spoiled us with endless kindness | felt like paradise | made our honeymoon perfect",
    ),
    topic(
        "phone | laptop | camera | tablet | printer | smart watch | speaker | router",
        "battery | software | design | setup process | interface | power supply",
        "on",
        "After a week with",
        "useless | defective | infuriating | a complete mess",
        "awkward | unreliable | clunky | fiddly",
        "dependable | sensible | solid | efficient",
        "flawless | ingenious | superbly engineered | first-rate",
        "died for good within two days | crashed every ten minutes | belonged in the trash",
        "kept dropping its connection | felt flimsy in the hand | struggled with simple tasks",
        "worked well right out of the box | did its job without fuss | proved easy to use",
        "beat every rival by a mile | worked like a dream | made my daily work a pleasure",
    ),
    topic(
        "concert | recital | album | gig | opera | jazz set | musical | choir's program",
        "singing | sound | finale | playing | opening number | arrangement",
        "in",
        "After hearing",
        "excruciating | tuneless | ghastly | a horrible racket",
        "flat | muddy | monotonous | ragged",
        "spirited | warm | polished | catchy",
        "sublime | electrifying | glorious | radiant",
        "murdered every song I love | gave me a splitting headache | sounded like a dying engine",
        "never found its rhythm | sounded tired and rushed | buried its few tunes in noise",
        "had my feet tapping | offered some lovely melodies | showed real care and skill",
        "made my heart soar | deserved its standing ovation | overflowed with beauty and joy",
    ),
    topic(
        "game | puzzle game | board game | expansion | racing game | card game",
        "tutorial | artwork | last round | scoring system | level of challenge | theme",
        "in",
        "After playing",
        "broken | maddening | idiotic | miserable",
        "confusing | tedious | unbalanced | uninspired",
        "fun | inventive | satisfying | charming",
        "brilliant | thrilling | wonderfully imaginative | inspired",
        "turned play into torture | cheated us at every turn | collapsed under its stupid rules",
        "grew stale after an hour | felt more like a chore | punished us for experimenting",
        "kept the kids entertained | rewarded a bit of planning | was easy to learn and enjoy",
        "had us all roaring with laughter | got better with every round | won over the whole family",
    ),
    topic(
        "tour | museum visit | cruise | cooking class | day trip | workshop | city walk",
        "guide | host | commentary | planning | opening talk | organizer",
        "for",
        "After joining",
        "incompetent | insulting | chaotic | shamefully bad",
        "dull | disorganized | unhelpful | dreary",
        "helpful | informative | cheerful | well prepared",
        "fascinating | inspiring | marvelous | a true delight",
        "left us stranded and furious | was nothing but a scam | descended into total chaos",
        "started late and ended early | skipped the parts we paid for | involved too much standing around",
        "moved at a pleasant pace | suited beginners nicely | gave us plenty to enjoy",
        "was the highlight of our year | filled the day with wonder | gave us memories to treasure",
    ),
]

ADJECTIVES = graded(
    "awful | dreadful | terrible | appalling | horrible | atrocious | abysmal | pathetic",
    "disappointing | mediocre | weak | forgettable | poor | underwhelming | second-rate | lackluster",
    "good | pleasant | enjoyable | nice | likable | appealing | respectable | agreeable",
    "wonderful | superb | excellent | outstanding | fantastic | magnificent | terrific | exceptional",
)
DEEDS = graded(
    """failed in every possible way | had no redeeming feature at all | went from bad to much worse
    | made me angry for days | hit a shameful new low | robbed me of time and money""",
    """fell short of its promise | did not live up to the hype | left me cold
    | tried hard and missed | cut too many corners | wore out my patience""",
    """did most things well | turned out better than expected | put me in a good mood
    | offered good value | grew on me quickly | kept its promises""",
    """exceeded my wildest hopes | got absolutely everything right | deserved all its praise
    | left me grinning for days | set a splendid new standard | took my breath away""",
)
NOUNS = graded(
    """an utter disaster | a total waste of money | a disgrace | an embarrassing failure
    | the worst of its kind | a nightmare | a fiasco""",
    """a letdown | a missed opportunity | a poor imitation | a bit of a slog
    | a halfhearted effort | a weak offering | a disappointment""",
    """a pleasant surprise | a solid choice | a modest success | a good find
    | money well spent | a welcome change | a small treat""",
    """a masterpiece | an absolute triumph | a rare gem | the best of its kind
    | a pure delight | a marvel | a stunning achievement""",
)
REACTIONS = graded(
    """demanded a full refund | hated every minute | warned all my friends away | felt cheated and disgusted
    | swore never to try it again | bitterly regretted the whole thing""",
    """expected much more | was not impressed | wished I had chosen something else | soon lost interest
    | could not see the appeal | felt a little shortchanged""",
    """was glad I tried it | had a good time | came away satisfied | found plenty to like
    | could see why people like it | had few complaints""",
    """loved every minute | could not have been happier | raved about it to everyone | fell in love with it
    | felt lucky and grateful | was completely enchanted""",
)
VERDICTS = graded(
    "avoid it at all costs | one star is too generous | stay far away | what a shambles | never again",
    "you can do better | I would skip it | two stars at most | hard to recommend | what a pity",
    "worth a try | I would recommend it | a solid four stars | give it a chance | nicely done",
    "do not miss it | five stars, easily | highly recommended | what a joy | simply perfect",
)
SHRUGS = split(
    """neither good nor bad | about average | fine in places and weak in others | just okay
    | a mixed bag | passable but ordinary | hit and miss | no better or worse than most"""
)
SPANS = split(
    "from start to finish | for the price | by any standard | in my opinion | on the whole | this time around"
)
LEAD_INS = split(
    """Honestly, | Overall, | For me, | In the end, | I thought | We agreed that | To my mind, | I have to say
    | Looking back, | All told, | My sister said | Last weekend,"""
)
NAMINGS = split("I would call {} | My friend called {} | I would describe {} as | We remember {} as")
