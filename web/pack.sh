#!/bin/sh
# Prints the page as one file: page.html, with its style and scripts, and these files in base64.
# A page that is opened from disk may fetch nothing, so it must hold all that it needs.
set -eu
web=$(dirname "$0")
sed '/<!-- packed -->/,$d' "$web/page.html"
echo '<style>' && cat "$web/page.css" && echo '</style>'
sed '1,/<!-- packed -->/d' "$web/page.html"
for file in "$@"; do
    echo "<script type=\"text/plain\" data-file=\"${file##*/}\">"
    base64 <"$file"
    echo '</script>'
done
echo '<script type="text/plain" id="worker">' && cat "$web/worker.js" && echo '</script>'
echo '<script>' && cat "$web/engine.js" "$web/draw.js" "$web/page.js" && echo '</script>'
