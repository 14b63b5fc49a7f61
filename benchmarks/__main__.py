"""python -m benchmarks NAME [arguments]: with no name, it lists them."""

import ast
import runpy
import sys
from pathlib import Path

QUESTIONS = {
    "quality": "How good are the translations, and how soon?",
    "speed": "How fast is it, and against whom?",
    "scale": "Does it hold up when large, long or killed?",
}
found = {
    path.stem: path
    for group in QUESTIONS
    for path in sorted(Path(__file__).with_name(group).glob("*.py"))
}
if (name := "".join(sys.argv[1:2])) in found:
    sys.argv[:2] = [f"python -m benchmarks {name}"]
    runpy.run_module(f"benchmarks.{found[name].parent.name}.{name}", run_name="__main__")
else:
    print(__doc__)
    for group, question in QUESTIONS.items():
        print(f"\n{question}")
        for path in (each for each in found.values() if each.parent.name == group):
            summary = ast.get_docstring(ast.parse(path.read_text("utf-8"))).partition("\n")[0]
            print(f"  {path.stem:22} {summary}")
    sys.exit(2 if name not in ("", "-h", "--help") else 0)
