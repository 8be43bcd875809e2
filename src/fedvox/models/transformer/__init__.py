"""The paper's CTC transformer, and users' own models, both stored in fedvox's own format."""
