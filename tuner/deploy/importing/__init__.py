"""Makes a spec from what people paste. It only reads: nothing in the text is executed."""
