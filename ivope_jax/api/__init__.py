"""The public calls and classes of the labelled layer. They check arguments and delegate."""
