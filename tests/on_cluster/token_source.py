"""A user's `oauth_cb`. It makes unsigned tokens here, for the principal in sasl.oauthbearer.config."""

import base64
import time

import orjson

LIFE_S = 3600
given = []


def unsigned(principal, life_s):
    claims = {"sub": principal, "iat": int(time.time()), "exp": int(time.time()) + life_s}
    parts = (base64.urlsafe_b64encode(orjson.dumps(part)) for part in ({"alg": "none"}, claims))
    return "".join(f"{part.decode().rstrip('=')}." for part in parts)


def token(principal):
    given.append(principal)
    return unsigned(principal, 3600), time.time() + LIFE_S
