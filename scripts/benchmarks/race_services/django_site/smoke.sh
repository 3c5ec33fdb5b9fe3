#!/bin/sh
# Calls each view of a freshly seeded site, and checks its status. Usage: smoke.sh URL [racy|correct]
set -eu
url=$1
jars=$(mktemp -d)
trap 'rm -r "$jars"' EXIT

call() {
    member=$1 expected=$2 method=$3 path=$4
    shift 4
    status=$(curl -sS -o /dev/null -w '%{http_code}' -b "$jars/$member" -c "$jars/$member" -X "$method" "$@" "$url$path")
    echo "$status $method $path"
    [ "$status" = "$expected" ]
}

racy() {
    call ada 200 POST /like/1
    call ada 200 POST /redeem/SPRING
    call ada 201 POST /subscribe -d email=ada@example.com
    call ada 200 POST /add-tag -d name=news
    call ada 200 POST /leave-shift/day/0
    call bob 409 POST /leave-shift/day/1
    call ada 201 POST /book/1
    call ada 200 POST /transfer/1/2
    call bob 200 POST /transfer/2/1
    call ada 200 POST /download
    call ada 200 POST /set-price/1 -d price=25
    call bob 200 GET /price/1
}

correct() {
    call ada 200 POST /like-in-place/2
    call ada 200 POST /like-row-lock/2
    call ada 200 POST /like-redis-lock/3
    call ada 200 POST /edit-versioned/4 -d line=Hello.
    call ada 201 POST /comment/5 -d text=Hello.
    call bob 200 GET /comments/5
    call ada 200 POST /redeem-if-unused/SUMMER
    call ada 201 POST /claim-handle -d name=countess
    call ada 201 POST /ensure-tag -d name=sport
    call ada 200 POST /set-preference -d name=theme -d value=dark
    call ada 200 POST /leave-shift-serializable/night/0
    call bob 409 POST /leave-shift-serializable/night/1
    call ada 201 POST /book-advisory-lock/2
    call ada 201 POST /book-cache-lock/3
    call ada 200 POST /transfer-in-order/3/4
    call bob 200 POST /transfer-in-order/4/3
    call ada 200 POST /export
    call ada 201 POST /checkout/2
    call ada 200 POST /rotate-key/deploy
    call ada 200 POST /use-key/reports
}

call ada 200 POST /sign-in -d name=ada
call bob 200 POST /sign-in -d name=bob
for part in ${2:-racy correct}; do
    "$part"
done
