"""From a picture's file to the tokens that stand for it and the pixels that a tower takes."""
