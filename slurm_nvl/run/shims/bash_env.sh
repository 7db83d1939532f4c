# A run's BASH_ENV. A login shell reads it after /etc/profile, which may have dropped the shims from PATH.
case $PATH in
"${NVL_SHIMS-}":*) ;;
*) PATH=${NVL_SHIMS:+$NVL_SHIMS:}$PATH ;;
esac
if [ -r "${NVL_BASH_ENV-}" ]; then
    . "$NVL_BASH_ENV"
fi
