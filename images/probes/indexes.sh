# Prints the addresses that an image's package managers download from, unless they are told otherwise.
exec 2>/dev/null
python3 -I - <<'PYTHON'
import ensurepip, glob, os, sys
for folder in (os.path.dirname(ensurepip.__file__) + "/_bundled", "/usr/share/python-wheels"):
    sys.path += glob.glob(folder + "/pip-*.whl")
from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)
PYTHON
cat /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apk/repositories /etc/pip.conf | grep -v '^ *#'
env | grep -iE '^[a-z_]*(index|index_url|registry|proxy)='
npm config get registry
yarn config get registry
go env GOPROXY
echo "https://$(go env GOSUMDB)"
gem sources
exit 0
