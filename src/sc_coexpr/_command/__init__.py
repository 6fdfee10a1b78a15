"""The parts of the sc-coexpr command: its options, and the files that it reads and writes."""
