"""Where two configs or two jobs differ, in lines for people."""
