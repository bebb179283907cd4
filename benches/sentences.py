"""`sentences.py OUT.npy`: real embeddings, of sentences from the docstrings of Python's own library.

It downloads all-MiniLM-L6-v2, and also needs the packages huggingface_hub and tokenizers 1.
"""

import ast
import re
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, COUNT = "Xenova/all-MiniLM-L6-v2", 5000


def sentences() -> list[str]:
    found: set[str] = set()
    for path in Path(sysconfig.get_path("stdlib")).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                found.update(
                    re.findall(r"[A-Z][\w ,'-]{30,200}\.", " ".join((ast.get_docstring(node) or "").split()))
                )
    return [str(sentence) for sentence in np.random.default_rng(0).permutation(sorted(found))[:COUNT]]


if __name__ == "__main__":
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    encoder = tokenizer.compile()
    session, vectors = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx")), []
    for sentence in sentences():
        ids = np.array([encoder.encode(sentence).ids])
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors.append(session.run(None, given)[0][0].mean(axis=0))
    np.save(sys.argv[1], vectors)
