"""The careful agent: a task's solution, with each fault that it meets answered by that fault's recovery.

It is told which perturbation fired and what really happened, so it is a reference and no policy. It proves in
`simrl check` that a task can be done, decides what `give_up` pays, and demonstrates for the tiny policy.
"""
