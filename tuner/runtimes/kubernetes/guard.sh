# The first process of a Pod that the tuner made. It runs its arguments for as long as the tuner is heard from.
# The tuner changes an annotation every few seconds, and the kubelet copies that into a file.
heartbeat=/tuner/pod/heartbeat
patience_s=90
try_again=75
cache=/tuner/cache
starting=$cache/.starting

exec 2>&1 3<&0

if [ -d $cache ]; then
  # A launch that was cut short may have left half a file, which would fail this one.
  [ ! -e $starting ] || find $cache -type f -newer $starting -delete
  true > $starting
fi

keep_cache_if_told() {
  read -r beat < $heartbeat
  case $beat in *keep-cache) [ ! -e $starting ] || rm -f $starting ;; esac
}

trap 'echo "tuner: no word from the tuner for $patience_s s"; exit $try_again' USR1
trap 'keep_cache_if_told; kill -TERM $engine; wait $engine; exit' TERM

"$@" <&3 &
engine=$!

(
  silent_s=0
  while [ $silent_s -lt $patience_s ] && sleep 5; do
    last=$beat
    keep_cache_if_told
    if [ "$beat" = "$last" ]; then silent_s=$((silent_s + 5)); else silent_s=0; fi
  done
  kill -USR1 $$
) &

wait $engine
status=$?
# An engine that ended by itself was not in the middle of a file.
[ $status -ge 128 ] || [ ! -e $starting ] || rm -f $starting
exit $status
