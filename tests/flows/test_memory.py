import subprocess
import sys

SCRIPT = """
import resource, sys
from flows import reuse_freed_memory
if sys.argv[1:]:
    reuse_freed_memory()
b"a" * int(1e8)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"b" * int(1e8)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def page_faults(*arguments):
    return int(subprocess.check_output([sys.executable, "-c", SCRIPT, *arguments]))


def test_a_large_array_takes_the_pages_of_the_one_before_but_only_when_asked():
    assert 10 * page_faults("reuse") < page_faults()
