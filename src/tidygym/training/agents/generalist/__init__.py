"""Training of the generalist agent, by imitation of a privileged expert and DAgger."""
