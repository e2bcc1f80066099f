#!/usr/bin/env bash
# Builds deploy/Dockerfile as the image `cvl-sweep:test`, for test_image.py. It needs root, buildah
# and debootstrap, but no container engine and no image registry.
set -euo pipefail
cd "$(dirname "$0")/../.."

base_image=localhost/cvl-sweep-base
if ! buildah inspect --type image $base_image &>/dev/null; then
  container=$(buildah from scratch)
  debootstrap --variant=minbase --include=ca-certificates,python3-dev,python3-venv \
    bookworm "$(buildah mount "$container")" >/dev/null
  buildah commit --quiet --rm "$container" $base_image
fi

# The build uses this machine's certificates and local wheels, if pip is configured with any.
options=()
for variable in PIP_CERT PIP_FIND_LINKS; do
  if [[ -e ${!variable:-} ]]; then
    options+=(--volume "${!variable}:${!variable}:ro")
    pip_configuration+="$(tr A-Z_ a-z- <<<"${variable#PIP_}") = ${!variable}"$'\n'
  fi
done
configuration_path=$(mktemp)
trap 'rm "$configuration_path"' EXIT
printf '[global]\n%s' "${pip_configuration:-}" >"$configuration_path"

buildah build --isolation chroot --volume "$configuration_path:/etc/pip.conf:ro" "${options[@]}" \
  --build-arg BASE_IMAGE=$base_image --build-arg TORCH_INDEX="${TORCH_INDEX:-}" \
  --file deploy/Dockerfile --tag cvl-sweep:test .
