"""`@kaio.kernel`: joins the front end to the runtime."""
