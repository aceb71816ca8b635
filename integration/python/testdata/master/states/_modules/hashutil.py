def md5_digest(text):
    return "the operator's own"
