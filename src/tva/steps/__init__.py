"""One entry point per rule: it reads files, calls the library, and writes files and a record."""

import gc

# Importing torch and transformers creates millions of long-lived objects, which the default would scan repeatedly.
gc.set_threshold(100_000)
