#!/bin/sh
# Chromium without the pages of its address bar, which cost as much CPU as the rest of its start.
# Of two flags with one name Chromium takes the last, so Playwright's own list is extended.
unused=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup
for arg; do
    shift
    case $arg in --disable-features=*) arg=$arg,$unused ;; esac
    set -- "$@" "$arg"
done
exec "${CHROMIUM:-chromium}" --disable-features=$unused "$@"
