using System;
using System.Linq;
using System.Text.RegularExpressions;

namespace Signcast.Core
{
    /// <summary>Converts a mesh's blend shape names to the names that a hello declares.</summary>
    public static class BlendShapeNames
    {
        const int MaxSuffixLength = 3; // As in "brow.L" or "smile.001".
        static readonly Regex SideOrNumber = new Regex(@"^(l|r|left|right|\d+)(\.|$)", RegexOptions.IgnoreCase | RegexOptions.CultureInvariant);

        /// <summary>
        /// Returns one mesh's <paramref name="names"/> without the deformer prefix that FBX adds to all of them, as in
        /// "blendShape1.jawOpen". A shape that several meshes have is then declared once.
        /// </summary>
        public static string[] RemoveDeformerPrefix(string[] names)
        {
            var parts = names.Select(name => name.Split(new[] { '.' }, 2)).ToArray();
            bool hasPrefix = parts.All(part => part.Length == 2 && part[0] == parts[0][0] && !SideOrNumber.IsMatch(part[1]));
            return hasPrefix ? parts.Select(part => part[1]).ToArray() : names;
        }

        /// <summary>
        /// Returns the index in <paramref name="faceNames"/> of the weight for the shape <paramref name="name"/>, or
        /// -1. As on the server, a name also matches the text after its last dot, unless that is a short suffix.
        /// </summary>
        public static int FindWeightIndex(string[] faceNames, string name)
        {
            int index = Array.IndexOf(faceNames, name);
            string suffix = name.Substring(name.LastIndexOf('.') + 1);
            return index < 0 && suffix.Length > MaxSuffixLength ? Array.IndexOf(faceNames, suffix) : index;
        }
    }
}
