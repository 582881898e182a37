"""The verdicts of comparing a computed value with the published one."""

REPRODUCED, DIFFERS, OTHER_SEED = "reproduced", "DIFFERS", "other seed"
