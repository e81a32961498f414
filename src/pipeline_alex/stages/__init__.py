"""One function per stage, and the receipts that say which are due."""
