"""People's judgement of a study's texts."""
