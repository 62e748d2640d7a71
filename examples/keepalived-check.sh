#!/bin/sh
# A MISC_CHECK for keepalived that passes a node's weight on. Its argument is the health port, such as 192.0.2.11:32080.
# With misc_dynamic, exit status 1 takes the node out, and any higher one is its weight plus 2. Needs curl 7.84.

answer=$(curl --silent --noproxy '*' --max-time 5 --output /dev/null \
  --write-out '%{http_code} %header{x-load-balancing-endpoint-weight}' "http://$1/healthz")

case $answer in
  "200 "[1-9] | "200 "[1-9][0-9] | "200 "[1-9][0-9][0-9] | "200 1000") weight=${answer#200 } ;;
  "200 "*) weight=1 ;;
  *) exit 1 ;;
esac
exit $((weight > 253 ? 255 : weight + 2))
