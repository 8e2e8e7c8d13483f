"""Three kinds of text, on which to compare logits. Tune no quantiser on them."""

import inspect
import json.decoder

from lastword.bench.texts import PASSAGE
from lastword.engine.generate.decoder import Chunk
from lastword.text.tokenizer import Tokenizer
from tests.support.decoders import in_blocks, load, logits_of
from tests.trained import kept

CODE = inspect.getsource(json.decoder.JSONArray)
FRENCH = """\
Le phare n'a plus de gardien depuis trente ans, mais une association du village y monte chaque samedi pour \
graisser le mécanisme et repeindre ce que le sel a rongé. Ses membres sont surtout d'anciens pêcheurs, \
auxquels se sont jointes une institutrice et deux lycéennes qui préparent un exposé sur les naufrages de la \
côte. En fouillant le grenier, elles ont retrouvé les registres où l'on notait, toutes les trois heures, la \
direction du vent, l'état de la mer et la quantité d'huile brûlée. Un laboratoire de climatologie a demandé \
à les numériser, car il existe peu de relevés aussi réguliers pour cette époque. La mairie, de son côté, \
voudrait ouvrir la tour aux visiteurs dès l'été prochain. Il faudrait pour cela remplacer la rampe de \
l'escalier, élargir le sentier et trouver un assureur, ce qui coûterait davantage que le budget annuel de \
la commune."""


def ids_of_texts(checkpoint, count):
    """The first `count` tokens of each."""
    tokenizer = Tokenizer(checkpoint / "tokenizer.json")
    texts = {"prose": PASSAGE, "code": CODE, "french": FRENCH}
    return {name: tokenizer.encode(text, add_special_tokens=True)[:count] for name, text in texts.items()}


def our_logits(hub_id, precision, texts, kernels):
    """[tokens, vocabulary] for each text."""
    loaded = load(kept.repository(hub_id, precision) / "model/1", kernels)
    assert loaded.why_plain is None
    tables = in_blocks(loaded.decoder, range(loaded.decoder.cache.blocks_for(max(map(len, texts.values())))))
    chunks = {name: Chunk(name, 0, ids, tables, len(ids)) for name, ids in texts.items()}
    return {name: logits_of(loaded.decoder, chunk) for name, chunk in chunks.items()}
