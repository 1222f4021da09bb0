"""Where every socket is made: binding, throttle, TLS, ssh connections and credentials."""
