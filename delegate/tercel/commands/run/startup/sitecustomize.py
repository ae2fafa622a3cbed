"""Python imports this as it starts, since `tercel run` puts this folder on PYTHONPATH.

Every Python that the script starts inherits that variable, so this file has to be valid in any version.
"""

import os
import sys

# Another installation has other packages, which the delegate may not work with.
if os.environ.get("_TERCEL_RUN_PREFIX") == sys.prefix:
    __import__("_tercel_hook").install()
elif os.environ.get("_TERCEL_RUN_PROGRAM") == str(os.getpid()):
    sys.stderr.write("tercel: the program runs on the Python in " + sys.prefix + ", so the delegate is not used: ")
    sys.stderr.write("install tercel there, and run that one\n")

# Step aside for the sitecustomize that this one hides. If there is none, `site` ignores the ImportError.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this_module = sys.modules.pop("sitecustomize")  # Python 2 clears the globals of a module that nothing holds
__import__("sitecustomize")
