#!/usr/bin/env bash
# Makes a private certificate authority in FOLDER, and a certificate for each role.
set -euo pipefail
folder="${1:?usage: make_certificates.sh FOLDER}"
umask 077
mkdir "$folder"
cd "$folder"

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 825)
openssl req -x509 "${new_key[@]}" -subj "/CN=dmelm authority" -keyout ca.key -out ca.pem \
  -addext "basicConstraints=critical,CA:TRUE" -addext "keyUsage=critical,keyCertSign" 2>/dev/null
for role in scheduler worker client; do
  # Workers connect to each other, so every role is both a server and a client.
  openssl req -x509 "${new_key[@]}" -subj "/CN=dmelm $role" -keyout "$role.key" -out "$role.pem" \
    -CA ca.pem -CAkey ca.key -addext "basicConstraints=critical,CA:FALSE" \
    -addext "extendedKeyUsage=serverAuth,clientAuth" 2>/dev/null
done
echo "Give each host ca.pem and its own role's two files. Keep ca.key to yourself."
