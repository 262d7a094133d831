"""Many processes, one run.

The ranks talk through small files under the data root, from a thread of their own. So they need no network and no
framework, and a rank answers even while its main thread waits in one of the program's collectives.
"""
