import gzip


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def own_logs(site, server="a"):
    return sorted((site.state(server) / "runs").rglob("*.log.gz*"))


def unpacked(path):
    return gzip.decompress(path.read_bytes())
