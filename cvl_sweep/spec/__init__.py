"""From a YAML file to a validated sweep, and from a sampled point to a trial's config."""
