"""What the user's Python means: scopes, control flow, data flow, calls, types and effects.

All rules and refactorings ask here, so that they agree. Nothing here imports TensorFlow.
"""
